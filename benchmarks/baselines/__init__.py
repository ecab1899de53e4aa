"""What greyscape is compared with. Nothing here imports it; each reads an example's files."""
