"""One module per family of files. Each turns a file into tables; `smtrace.io.table` picks the signals."""
