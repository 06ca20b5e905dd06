import sys

from graphops_workflows.cli import main

sys.exit(main())
