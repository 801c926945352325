-- PostgreSQL's image runs this once, when its volume is empty. The server's role is no superuser.
\set password `cat /run/secrets/database-password`
CREATE ROLE cagekit LOGIN PASSWORD :'password';
CREATE DATABASE cagekit ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE cagekit FROM PUBLIC;
GRANT CONNECT ON DATABASE cagekit TO cagekit;

-- The server creates its table when it first starts.
\connect cagekit
GRANT CREATE ON SCHEMA public TO cagekit;
