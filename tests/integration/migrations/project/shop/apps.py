import os

exec(os.environ.get("RECIPE", ""))
