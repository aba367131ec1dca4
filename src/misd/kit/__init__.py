"""What a method's author needs: finding, starting and checking a method."""
