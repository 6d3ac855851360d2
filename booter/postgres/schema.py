"""The tables in PostgreSQL, and their migrations. docs/architecture.md describes each."""

from booter.inventory.protocol import InventoryUnavailable
from booter.postgres.link import BULK_PATIENCE_SECONDS, Link

# A released migration is never edited.
MIGRATIONS = [
    """
    CREATE TABLE booter_state (schema integer NOT NULL, version bigint NOT NULL);
    INSERT INTO booter_state VALUES (0, 0);
    CREATE TABLE booter_addresses (
        address text PRIMARY KEY, kind text NOT NULL, mac text, subnet text NOT NULL, nic_tag text NOT NULL,
        at double precision NOT NULL, expires double precision NOT NULL, version bigint NOT NULL DEFAULT 0
    );
    CREATE UNIQUE INDEX booter_one_dhcp_address ON booter_addresses (mac, subnet)
        WHERE kind IN ('lease', 'pin');
    CREATE TABLE booter_records (part text, mac text, state text NOT NULL, PRIMARY KEY (part, mac));
    CREATE TABLE booter_changes (
        version bigint PRIMARY KEY, author text NOT NULL, keys text[] NOT NULL, body text NOT NULL,
        at timestamptz NOT NULL DEFAULT now()
    );
    CREATE TABLE booter_heads (
        address text PRIMARY KEY, run text NOT NULL, release text NOT NULL, site text NOT NULL,
        confirmed bigint NOT NULL, saved_at double precision NOT NULL, has_stopped boolean NOT NULL,
        heard timestamptz NOT NULL DEFAULT now(), journal_read bigint NOT NULL DEFAULT 0
    );
    CREATE TABLE booter_journal_size (bytes bigint NOT NULL);
    INSERT INTO booter_journal_size VALUES (0);
    CREATE TABLE booter_journal (ends_at bigint PRIMARY KEY, head text NOT NULL, batch bytea NOT NULL);

    -- One call, so that no lock is held while the network has a say. Returns null to a head that is behind.
    CREATE FUNCTION booter_commit(
        its_schema integer, its_author text, known bigint, its_keys text[], its_body text,
        believed jsonb, records jsonb
    ) RETURNS bigint LANGUAGE plpgsql AS $$
    DECLARE
        latest booter_state;
        parsed jsonb := its_body;
    BEGIN
        SELECT * INTO latest FROM booter_state FOR UPDATE;
        IF latest.schema <> its_schema
            OR latest.version - known <> (SELECT count(*) FROM booter_changes WHERE version > known)
            OR EXISTS (
                SELECT unnest(keys) FROM booter_changes WHERE version > known AND author <> its_author
                INTERSECT SELECT unnest(its_keys)
            )
        THEN
            RETURN NULL;
        END IF;
        UPDATE booter_addresses a SET at = greatest(a.at, s.at), expires = greatest(a.expires, s.expires)
            FROM jsonb_populate_recordset(NULL::booter_addresses, parsed->'seen') s
            WHERE a.address = s.address AND a.mac = s.mac
            AND a.address = ANY (ARRAY(SELECT jsonb_array_elements(parsed->'seen')->>'address'));
        -- A row that is not as the head believes stays, and the primary key then refuses its successor.
        DELETE FROM booter_addresses a USING jsonb_populate_recordset(NULL::booter_addresses, believed) b
            WHERE a.address = b.address AND a.kind = b.kind AND a.mac IS NOT DISTINCT FROM b.mac
            AND a.address = ANY (ARRAY(SELECT jsonb_array_elements(believed)->>'address'));
        INSERT INTO booter_addresses
            SELECT address, kind, mac, subnet, nic_tag, at, expires, latest.version + 1
            FROM jsonb_populate_recordset(NULL::booter_addresses, parsed->'addresses');
        IF records <> '[]' THEN
            DELETE FROM booter_records r USING jsonb_populate_recordset(NULL::booter_records, records) n
                WHERE r.part = n.part AND r.mac = n.mac;
            INSERT INTO booter_records
                SELECT * FROM jsonb_populate_recordset(NULL::booter_records, records) WHERE state IS NOT NULL;
        END IF;
        INSERT INTO booter_changes VALUES (latest.version + 1, its_author, its_keys, its_body);
        UPDATE booter_state SET version = latest.version + 1;
        RETURN latest.version + 1;
    END $$;
    """,
]
LATEST = len(MIGRATIONS)

_SETUP_LOCK = int.from_bytes(b"booter")


class NewerSchema(InventoryUnavailable):
    def __init__(self, link: Link, version: int) -> None:
        super().__init__(
            f"{link.where} has schema version {version}, and this booter reads up to {LATEST}; upgrade booter"
        )


async def migrate(link: Link) -> None:
    if await version_of(link) == LATEST:
        return
    await link.run("BEGIN; SET LOCAL lock_timeout = 0")
    await link.run(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})", seconds=BULK_PATIENCE_SECONDS)
    for migration in MIGRATIONS[await version_of(link) :]:  # another head may have been first
        await link.run(migration, seconds=BULK_PATIENCE_SECONDS)
    await link.run(f"UPDATE booter_state SET schema = {LATEST}; COMMIT")


async def version_of(link: Link) -> int:
    tables = "SELECT FROM pg_tables WHERE tablename = 'booter_state' AND schemaname = current_schema()"
    if not (await link.run(f"SELECT EXISTS ({tables})"))[0][0]:
        return 0
    ((version,),) = await link.run("SELECT schema FROM booter_state")
    if version > LATEST:
        raise NewerSchema(link, version)
    return int(version)
