"""A session with the local server, as the module's user."""

import psycopg2


def cursor():
    connection = psycopg2.connect(dbname="postgres")
    connection.autocommit = True
    return connection.cursor()
