"""Tables as people save them: the one place that reads them, and the one that writes them.

`read.read_sheet` gives rows with line numbers, `columns.read_columns` gives Arrow columns of a
large numeric file, and `write.write_table` writes CSV and Parquet.
"""
