"""The read side: disposable tables that follow the log, and the reports made from them."""
