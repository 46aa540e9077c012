"""`python -m rigrec.driver.discovery DRIVER`: print the attached devices as JSON, for a parent on another Python."""

import json
import sys

from rigrec.driver.registry import find_driver
from rigrec.errors import RigrecError

if __name__ == "__main__":
    try:
        print(json.dumps({"devices": [dict(settings) for settings in find_driver(sys.argv[1]).discover()]}))
    except (RigrecError, OSError) as error:
        print(json.dumps({"error": str(error)}))
