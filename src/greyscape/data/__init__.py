"""Files and frames as a `Dataset`; its splits and windows."""
