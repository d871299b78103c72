import sys

from monai_psl.cli import main

sys.exit(main())
