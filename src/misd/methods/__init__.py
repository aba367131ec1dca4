"""One file a method. The file `my_idea.py` is the method `my-idea`; nothing else lists it."""
