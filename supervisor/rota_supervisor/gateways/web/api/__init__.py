"""The JSON API. It acts as a guest, so the scheduler refuses it whatever would choose the code that runs."""
