import sys

from tfbert.cli import main

sys.exit(main())
