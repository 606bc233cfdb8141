"""A Django project that knows nothing of Countersign, unless $RECIPE gives it the manual's few lines."""

import os

from psycopg.conninfo import conninfo_to_dict

_given = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": _given.pop("dbname"), "OPTIONS": _given}}
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "shop"]
SECRET_KEY = "only for tests"
