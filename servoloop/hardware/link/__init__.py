"""The Link protocol, to a microcontroller that drives motors."""
