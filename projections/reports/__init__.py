"""Reports: the run page and the morning report, built once as data and written in any format."""
