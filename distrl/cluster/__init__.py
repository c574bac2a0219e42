"""Where jobs run. The only package that imports Ray."""
