import sys

from lutnas.cli import main

sys.exit(main())
