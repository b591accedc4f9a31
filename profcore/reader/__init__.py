"""The helper process that turns a tree's spools into profiles and files while the program runs."""
