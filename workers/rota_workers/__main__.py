"""A worker process. Its one argument is the descriptor of its link to the supervisor."""

import sys

from rota_protocol.system import signals

if __name__ == "__main__":
    # This comes before the slow imports, during which a stray signal would otherwise kill the process.
    signals.ignore(*signals.IGNORED)

    from rota_workers.process.startup import main

    sys.exit(main())
