"""Files and other libraries' formats. Nothing here knows a model class."""
