"""The Guard's checks that trip. The package above lists them."""
