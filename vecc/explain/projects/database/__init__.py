"""`compile_commands.json`. Its commands are only read: vecc takes from each what bears on the device code."""
