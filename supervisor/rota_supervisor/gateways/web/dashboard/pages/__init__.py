"""One module for each page. Each asks the node for a bounded number of rows."""
