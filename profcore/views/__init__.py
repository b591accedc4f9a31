"""What reports and exports are computed from: call trees, functions, folding, quality."""
