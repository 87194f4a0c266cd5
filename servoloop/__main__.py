"""`python -m servoloop`."""

import sys

from servoloop.cli import main

sys.exit(main())
