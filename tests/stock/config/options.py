"""Shows Salt's view of a configuration.

load ROLE DIR OUT   writes the options that Salt loads from DIR
defaults ROLE OUT   writes all of Salt's defaults as a configuration file
"""

import sys
from pathlib import Path

import salt.config
import salt.payload
import yaml

command, role, *paths = sys.argv[1:]
if command == "load":
    options = getattr(salt.config, f"{role}_config")(str(Path(paths[0], role)))
    Path(paths[1]).write_bytes(salt.payload.dumps(dict(options)))
else:
    defaults = getattr(salt.config, f"DEFAULT_{role.upper()}_OPTS").copy()
    Path(paths[0]).write_text(yaml.safe_dump(salt.payload.loads(salt.payload.dumps(defaults))))
