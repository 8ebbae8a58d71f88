"""A result for people who were not at the terminal: `page` makes the HTML report, `tables` the rest."""
