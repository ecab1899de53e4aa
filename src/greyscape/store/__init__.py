"""Files that greyscape writes and reads back: saved fits, checkpoints, and the folder of a run."""
