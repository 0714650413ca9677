"""What can be said of a job and of a submit, and the checks that need none of the job's code."""
