"""Published image sets, each converted from its publisher's layout to a `Listing`."""
