"""Files of every format, streamed as chunks of records. `source.Source` is the way in."""
