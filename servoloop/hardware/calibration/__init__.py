"""What differs between two builds of one robot: the file, and the procedure of `calibrate`."""
