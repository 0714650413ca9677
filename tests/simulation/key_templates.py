"""A job whose `key` template deploys change, and the promise that the new template covers its older runs."""

REKEYED = "rekeyed"
TEMPLATES = [{}, {"key": "rekeyed:{user}"}, {"key": "rekeyed"}]


def share_a_key(node, mark, other):
    """By the template of the newer of the two deploys that started them."""
    if not mark.job == other.job == REKEYED:
        return False
    newer = max(mark.worker.generation, other.worker.generation, key=lambda generation: generation.number)
    template = node.jobs_of(newer)[REKEYED].get("key")
    return bool(template) and template.format(**mark.kwargs) == template.format(**other.kwargs)
