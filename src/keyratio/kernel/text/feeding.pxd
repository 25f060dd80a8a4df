cpdef enum:  # what a string of a record is
    TEXT
    MORE_TEXT  # its first line goes on from the string before
    TOKEN
    MORE_TOKEN
