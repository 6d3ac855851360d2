# shellcheck shell=bash
# booter.netconfig for Bash. Load it with:  source <(booter netconfig bash)
#
# Each function prints one value. Where there is none, it says why on standard error and fails.
# SOURCE is --sysinfo FILE, --vm FILE, --node UUID or --vm-uuid UUID. Without one, the subject is
# this machine: its sysinfo in a global zone, and its sdc:nics in any other.
# $BOOTER names the command, if it is not on the PATH.

# netconfig_purpose NAME: admin, manta or external
netconfig_purpose() { "${BOOTER:-booter}" netconfig purpose "$@"; }

# netconfig_is PURPOSE NAME: prints nothing, and succeeds if NAME has that purpose
netconfig_is() { [[ $(netconfig_purpose -- "${2-}" 2>/dev/null) == "${1:?a purpose}" ]]; }

# netconfig_ip PURPOSE [SOURCE]
netconfig_ip() { _netconfig_ask ip "$@"; }

# netconfig_mac PURPOSE [SOURCE]
netconfig_mac() { _netconfig_ask mac "$@"; }

# netconfig_nic MAC|NAME|ADDRESS [SOURCE]: that NIC's purpose
netconfig_nic() { _netconfig_ask nic "$@"; }

# netconfig_auto KEY [SOURCE]: one value of config-agent's autoMetadata, such as MANTA_IP
netconfig_auto() { _netconfig_ask auto "$@"; }

get_admin_ip() { netconfig_ip admin "$@"; }
get_admin_mac() { netconfig_mac admin "$@"; }

_netconfig_ask() {
  local document
  if (($# != 2)); then
    "${BOOTER:-booter}" netconfig "$@"
  elif [[ $(zonename 2>/dev/null) == global ]]; then
    document=$(sysinfo) && "${BOOTER:-booter}" netconfig "$@" --sysinfo - <<<"$document"
  else
    document=$(mdata-get sdc:nics) && "${BOOTER:-booter}" netconfig "$@" --vm - <<<"$document"
  fi
}
