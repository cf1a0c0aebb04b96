-- A key store of schema version 1. Both SQLite and PostgreSQL can load it.
CREATE TABLE condor_isolate_keys (
        schedd TEXT NOT NULL, identity TEXT NOT NULL, key TEXT NOT NULL,
        version TEXT NOT NULL, adopted INTEGER NOT NULL, changed DOUBLE PRECISION NOT NULL,
        label TEXT, attempt TEXT, anchor TEXT, deadline DOUBLE PRECISION,
        PRIMARY KEY (schedd, identity, key));
INSERT INTO "condor_isolate_keys" VALUES('schedd@example.org','1:user','1:done','v1',0,1700000000.0,NULL,NULL,NULL,NULL);
INSERT INTO "condor_isolate_keys" VALUES('schedd@example.org','1:user','1:in doubt','v1',0,1700000000.0,'1:jobs:','1:try','11.0',1700000016.0);
CREATE TABLE condor_isolate_schema (version INTEGER NOT NULL);
INSERT INTO "condor_isolate_schema" VALUES(1);
CREATE TABLE condor_isolate_scopes (
        schedd TEXT NOT NULL, identity TEXT NOT NULL, PRIMARY KEY (schedd, identity));
INSERT INTO "condor_isolate_scopes" VALUES('schedd@example.org','1:user');
CREATE INDEX condor_isolate_keys_changed ON condor_isolate_keys (changed);
CREATE TABLE condor_isolate_clusters (
        schedd TEXT NOT NULL, identity TEXT NOT NULL, key TEXT NOT NULL, cluster BIGINT NOT NULL,
        label TEXT NOT NULL, size BIGINT NOT NULL, start TEXT, resolved TEXT,
        PRIMARY KEY (schedd, identity, key, cluster),
        FOREIGN KEY (schedd, identity, key) REFERENCES condor_isolate_keys ON DELETE CASCADE);
INSERT INTO "condor_isolate_clusters" VALUES('schedd@example.org','1:user','1:done',12,'1:jobs:',3,NULL,NULL);
