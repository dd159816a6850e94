"""Having a language model write a reward, and finding out whether it works."""
