"""What the node says about itself and its runs. Nothing here changes anything."""
