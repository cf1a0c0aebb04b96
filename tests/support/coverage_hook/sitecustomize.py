"""Python runs this file at start when its folder is on PYTHONPATH, as under `make coverage`."""

import reached_lines

reached_lines.record()
