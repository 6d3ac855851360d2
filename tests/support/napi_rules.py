"""What NAPI 1.4.3 accepts in the calls that booter makes, and its errors for the rest.

Each rule takes a value, and returns None or the keys of the error. The limits are those of the schemas
in NAPI's lib/models, and of the restify-warden validators that they name.
"""

import re

from tests.support.stand_in import UUID

MAX_LIMIT = 1000
MAX_STRING_LENGTH = 64
MAX_REPEATS = 20  # past this, the query parser no longer makes an array of a repeated key
MAX_POOL_NETWORKS = 64
TAG_NAME = "[A-Za-z0-9_]{1,31}"

_NO_ARRAY = {"message": "must be an array of strings"}


def string(value):
    if not isinstance(value, str):
        return {"message": "must be a string"}
    if len(value) > MAX_STRING_LENGTH:
        return {"message": f"must not be longer than {MAX_STRING_LENGTH} characters"}
    return None if value.strip() else {"message": "must not be empty"}


def strings(value):
    """Values joined by commas are still one string, and have its limit."""
    if isinstance(value, list):
        return _NO_ARRAY if len(value) > MAX_REPEATS else None
    return _NO_ARRAY if string(value) else None


def uuid(value):
    return None if re.fullmatch(UUID, str(value)) else {"message": "invalid UUID"}


def uuids(value):
    if isinstance(value, list) and len(value) > MAX_REPEATS:
        return _NO_ARRAY
    invalid = sorted(set(filter(uuid, value if isinstance(value, list) else value.split(","))))
    return {"message": "invalid UUID", "invalid": invalid} if invalid else None


def network(value):
    return None if value == "admin" else uuid(value)


def mac(value):
    is_mac = re.fullmatch("[0-9a-fA-F]{12}", re.sub("[:-]", "", value))
    return None if is_mac else {"message": "invalid MAC address"}


def boolean(value):
    return None if value in ("true", "false") else {"message": "must be a boolean value"}


def owner_type(value):
    is_known = value in ("other", "server", "zone")
    return None if is_known else {"message": 'must be one of: "other", "server", "zone"'}


def limit(value):
    if str(value).isdecimal() and 1 <= int(value) <= MAX_LIMIT:
        return None
    return {"message": "invalid limit, must be an integer greater than 0 or less than or equal to 1000"}


def offset(value):
    if str(value).isdecimal():
        return None
    return {"message": "invalid value, offset must be an integer greater than or equal to 0"}


PAGING = {"limit": limit, "offset": offset}

# NAPI has a few more filters, which the stand-in refuses as unknown until someone gives them a rule.
FILTERS = {
    "/nic_tags": {},
    "/aggregations": {"belongs_to_uuid": uuid},
    "/network_pools": {"name": string},
    "/networks": {"fabric": boolean, "name": strings, "nic_tag": strings},
    "/nics": {
        "belongs_to_type": strings,
        "belongs_to_uuid": uuids,
        "network_uuid": uuids,
        "nic_tag": strings,
    },
}

NIC_OWNER = {"belongs_to_type": owner_type, "belongs_to_uuid": uuid, "owner_uuid": uuid}
NIC_FIELDS = NIC_OWNER | {"mac": mac, "network_uuid": network, "nic_tag": string}


def errors_in(values, rules, required=()):
    """Lists the errors as NAPI does, in the order of their fields. Values without a rule pass."""
    errors = []
    for field, rule in sorted(rules.items()):
        if field in values and (problem := rule(values[field])):
            errors.append({"field": field, "code": "InvalidParameter", **problem})
        elif field in required and field not in values:
            errors.append({"field": field, "code": "MissingParameter", "message": "Missing parameter"})
    return errors


def errors_in_listing(path, query):
    """Lists the errors in the query of a listing. Unlike a write, a listing refuses unknown keys."""
    rules = FILTERS[path] | PAGING
    values = {key: query[key] if len(query.getall(key)) == 1 else query.getall(key) for key in query}
    errors = errors_in(values, rules)
    if unknown := [key for key in values if key not in rules]:
        message = f"Unknown parameters: {', '.join(unknown)}"
        errors.append({"field": unknown, "code": "UnknownParameters", "message": message})
    return errors
