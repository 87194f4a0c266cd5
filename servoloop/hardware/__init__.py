"""Plants on a serial port."""
