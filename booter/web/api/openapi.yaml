openapi: 3.1.0
info:
  title: booter's management API
  version: "1"
  description: Everything that the booter command does to a running daemon. Objects may gain keys.
security:
  - token: []
paths:
  /healthz:
    get:
      summary: 200 once every listener is up, unless state was lost
      security: []
      responses:
        "200":
          description: Up
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
        "503":
          description: State was lost. The message has the command that mends it
          content:
            application/json:
              schema:
                type: object
                required: [status, message]
                properties: {status: {const: state-lost}, message: {type: string}}
  /metrics:
    get:
      summary: Metrics for Prometheus
      security: []
      responses:
        "200":
          description: Prometheus's text format
          content: {text/plain: {schema: {type: string}}}
  /v1/openapi.json:
    get:
      summary: This document
      responses:
        "200":
          description: OpenAPI 3.1
          content: {application/json: {schema: {type: object, required: [openapi, paths]}}}
        default: &error {$ref: "#/components/responses/Error"}
  /v1/status:
    get:
      summary: The daemon's version and ports, and counts since its start
      responses:
        "200":
          description: The status
          content:
            application/json:
              schema:
                type: object
                required: [version, address, ports, events, refusals, network_trouble]
                properties:
                  version: &text {type: string}
                  address: *text
                  ports: &counts {type: object, additionalProperties: {type: integer}}
                  events: *counts
                  refusals: *counts
                  network_trouble:
                    type: [string, "null"]
                    description: Why NAPI's admin networks are missing or may be out of date
        default: *error
  /:
    get:
      summary: The status page
      security: []
      responses: {"200": {description: The page, content: {text/html: {}}}}
  /status/assets/{asset}:
    get:
      summary: A script, style sheet or image of the status page
      security: []
      parameters: [{name: asset, in: path, required: true, schema: *text}]
      responses: {"200": {description: The file, content: {text/*: {}, image/svg+xml: {}}}}
  /status/overview:
    get:
      summary: "For the status page: notices, problems, pools, silent relays and each rack's counts"
      security: []
      parameters:
        - {name: have, in: query, description: The last answer's `at`, schema: {type: number}}
      responses: &for_the_page
        "200":
          description: Its keys belong to the page, and may change with any version
          content: {application/json: {schema: {type: object}}}
        default: *error
  /status/tiles:
    get:
      summary: "For the status page: the nodes of some racks"
      security: []
      parameters: [{name: racks, in: query, description: Up to 40 ids with commas between, schema: *text}]
      responses: *for_the_page
  /status/search:
    get:
      summary: "For the status page: nodes and racks by a part of a MAC, a name or an address"
      security: []
      parameters: [{name: q, in: query, schema: {type: string, maxLength: 253}}]
      responses: *for_the_page
  /status/racks/{rack}:
    get:
      summary: "For the status page: a rack's problems, relays and pools"
      security: []
      parameters: [{name: rack, in: path, required: true, schema: *text}]
      responses: *for_the_page
  /status/nodes/{node}:
    get:
      summary: "For the status page: a node's verdict and timeline, without secrets"
      security: []
      parameters: [{name: node, in: path, required: true, schema: *text}]
      responses: *for_the_page
  /v1/reload:
    post:
      summary: booter reload
      responses:
        "200":
          description: The edited site file is in force
          content:
            application/json:
              schema:
                type: object
                required: [warnings]
                properties:
                  warnings: &texts {type: array, items: {type: string}}
        default: *error
  /v1/nodes:
    get:
      summary: booter nodes
      parameters:
        - &rack {name: rack, in: query, description: Only this rack, schema: *text}
        - {name: all, in: query, description: Also MACs without an address, schema: {type: boolean}}
        - name: state
          in: query
          description: Only the machines in this state
          schema: {enum: [new, ordered, installing, install-failed, in-service]}
        - {name: can_host, in: query, description: Only the hosts that can take this MAC, schema: *text}
      responses:
        "200":
          description: By rack, then by name
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Node"}}}}
        default: *error
  /v1/nodes/{node}/explain:
    get:
      summary: booter explain NODE
      parameters:
        - &node {name: node, in: path, required: true, description: "A hostname, a MAC or an address", schema: *text}
      responses:
        "200": &explanation
          description: Where booting stopped, why, and the timeline
          content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}
        default: *error
  /v1/nodes/{node}/show/{format}:
    get:
      summary: booter show
      parameters:
        - *node
        - name: format
          in: path
          required: true
          schema: {enum: [ipxe, menu-lst, networking, network-data, meta-data, network-config, network-scheme]}
        - {name: version, in: query, description: "Of network-data: latest, or a date", schema: *text}
      responses:
        "200": &rendered
          description: The document
          content: {application/json: {schema: {$ref: "#/components/schemas/Rendered"}}}
        default: *error
  /v1/nodes/{node}/files/{name}:
    get:
      summary: booter show --file
      parameters:
        - *node
        - {name: name, in: path, required: true, description: "With %2F for a slash", schema: *text}
      responses:
        "200": *rendered
        default: *error
  /v1/nodes/{node}/boot:
    get:
      summary: With CNAPI, all that a node boots from
      parameters: [*node]
      responses:
        "200":
          description: As sdc-booter's verbs print them
          content:
            application/json:
              schema:
                type: object
                required: [ipxe, menu_lst, networking, bootparams, warnings]
                properties:
                  ipxe: *text
                  menu_lst: *text
                  networking: &maybe_text {type: [string, "null"]}
                  bootparams: {type: object}
                  warnings: *texts
        default: *error
  /v1/racks:
    get:
      summary: booter racks
      parameters:
        - {name: network, in: query, description: The purpose that free counts; by default admin, schema: *text}
        - {name: tag, in: query, description: Count the ranges with this tag, schema: *text}
        - {name: family, in: query, schema: {enum: [4, 6]}}
        - {name: free, in: query, description: Only racks with at least this many, schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: By id
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Rack"}}}}
        default: *error
  /v1/racks/{rack}/explain:
    get:
      summary: booter explain --rack ID
      parameters:
        - {name: rack, in: path, required: true, schema: *text}
      responses:
        "200": *explanation
        default: *error
  /v1/allocate:
    post:
      summary: booter allocate
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [mac, network]
              additionalProperties: false
              properties:
                mac: {type: string, description: A MAC or a hostname}
                network: {type: string, description: A purpose}
                count: {type: integer, minimum: 1, maximum: 1024, default: 1}
                tag: *maybe_text
                family: {enum: [4, 6, null]}
                host: *maybe_text
                rack: *maybe_text
                key:
                  type: [string, "null"]
                  minLength: 1
                  maxLength: 128
                  description: A retry with the same key gets the same addresses
      responses:
        "200":
          description: The addresses of this call; none if it is deferred
          content: &grant {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}
        default: *error
  /v1/bind:
    post:
      summary: booter bind
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [mac, host]
              additionalProperties: false
              properties: {mac: *text, host: *text}
      responses:
        "200": {description: All of the NIC's addresses, content: *grant}
        default: *error
  /v1/release:
    post:
      summary: booter release
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [node]
              additionalProperties: false
              properties:
                node: *text
                address: *maybe_text
                "yes": &yes {type: boolean, default: false, description: Consent for all that are in service}
                confirmed: &confirmed
                  type: array
                  items: *text
                  description: Consent for these MACs alone, as `at_risk` of a refusal has listed them
      responses:
        "200":
          description: The addresses that were freed
          content:
            application/json:
              schema: {type: object, required: [mac, released], properties: {mac: *text, released: *texts, warnings: *texts}}
        default: *error
  /v1/heads:
    get:
      summary: booter heads
      responses:
        "200": &heads
          description: The head nodes, this one first
          content:
            application/json:
              schema:
                type: object
                required: [heads, warnings]
                properties:
                  warnings: *texts
                  heads:
                    type: array
                    items:
                      type: object
                      required: [address, is_this_one, state, seconds_ago, version, site_differs_in]
                      properties:
                        address: *text
                        is_this_one: {type: boolean}
                        state: {enum: [up, silent, stopped, cut-off, unknown]}
                        seconds_ago: {type: number, description: Since it and the database last spoke}
                        version: *text
                        site_differs_in: *texts
        default: *error
  /v1/heads/forget:
    post:
      summary: booter heads --forget
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [address], additionalProperties: false, properties: {address: *text}}
      responses:
        "200": *heads
        default: *error
  /v1/backup:
    get:
      summary: booter backup
      responses:
        "200":
          description: The backup file
          content: &backup {application/json: {schema: {type: object, required: [booter_backup]}}}
        default: *error
  /v1/restore:
    post:
      summary: booter restore
      x-large-body: true
      parameters:
        - {name: force, in: query, description: Replace what the database holds, schema: {type: boolean}}
      requestBody: {required: true, content: *backup}
      responses:
        "200":
          description: What the database holds now
          content:
            application/json:
              schema:
                type: object
                required: [addresses, nics, warnings]
                properties: {addresses: {type: integer}, nics: {type: integer}, warnings: *texts}
        default: *error
  /v1/move:
    post:
      summary: With NAPI, booter move
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [node, rack]
              additionalProperties: false
              properties: {node: *text, rack: *text}
      responses:
        "200":
          description: Its new address
          content:
            application/json:
              schema:
                type: object
                required: [mac, ip, nic_tag]
                properties: {mac: *text, ip: *text, nic_tag: *text}
        default: *error
  /v1/install:
    post:
      summary: booter install
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: Nodes or a rack
              additionalProperties: false
              properties:
                nodes: &nodes {type: array, items: *text, description: "Hostnames, MACs or addresses"}
                rack: *maybe_text
                platform: *maybe_text
                reinstall: &flag {type: boolean, default: false}
                include_unheard: *flag
                for: {type: [string, "null"], default: 24h, description: "A number with s, m, h or d"}
                dry_run: *flag
                cancel: *flag
                "yes": *yes
                confirmed: *confirmed
      responses:
        "200": &coverage
          description: Who is covered and who is spared
          content: {application/json: {schema: {$ref: "#/components/schemas/Coverage"}}}
        default: *error
  /v1/boot:
    post:
      summary: booter boot
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: A node, nodes or a rack; and a platform or clear
              additionalProperties: false
              properties:
                node: *maybe_text
                nodes: *nodes
                rack: *maybe_text
                platform: *maybe_text
                once: *flag
                clear: *flag
                "yes": *yes
                confirmed: *confirmed
      responses: &covered {"200": *coverage, default: *error}
  /v1/lock:
    post:
      summary: booter lock
      requestBody: &nodes_or_rack
        required: true
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {nodes: *nodes, rack: *maybe_text}}
      responses: *covered
  /v1/unlock:
    post:
      summary: booter unlock
      requestBody: *nodes_or_rack
      responses: *covered
  /v1/mark:
    post:
      summary: booter mark
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [state]
              additionalProperties: false
              properties: {nodes: *nodes, rack: *maybe_text, state: {enum: [in-service, new]}}
      responses: *covered
  /v1/forget:
    post:
      summary: booter forget
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: {nodes: *nodes, rack: *maybe_text, "yes": *yes, confirmed: *confirmed}
      responses: *covered
  /v1/replace:
    post:
      summary: booter replace
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [old, new]
              additionalProperties: false
              properties: {old: *text, new: *text}
      responses:
        "200":
          description: The new NIC
          content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}
        default: *error
  /v1/import:
    post:
      summary: booter import, with the entries that it has read. With any conflict, nothing is stored
      x-large-body: true
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [entries]
              additionalProperties: false
              properties:
                dry_run: *flag
                skip_other_networks: *flag
                entries:
                  type: array
                  maxItems: 200000
                  items:
                    type: object
                    required: [line, mac, ip]
                    additionalProperties: false
                    properties:
                      line: {type: integer, minimum: 1}
                      mac: {type: string, pattern: "^[0-9a-f]{2}(:[0-9a-f]{2}){5}$"}
                      ip: *text
                      hostname: *maybe_text
                      is_lease: {type: boolean, default: false, description: The client chose the hostname}
      responses:
        "200":
          description: What was done; in a dry run or with conflicts, what would have been
          content:
            application/json:
              schema:
                type: object
                required: [added, present, named, other_networks, conflicts, warnings]
                properties:
                  added: {type: integer}
                  present: {type: integer}
                  named: {type: integer}
                  other_networks: {type: integer}
                  warnings: *texts
                  conflicts:
                    type: array
                    items:
                      type: object
                      required: [line, message]
                      properties: {line: {type: integer}, message: *text}
        default: *error
  /v1/refresh:
    post:
      summary: With CNAPI, booter full-cache-refresh
      responses:
        "200":
          description: The number of NICs
          content:
            application/json:
              schema: {type: object, required: [nics], properties: {nics: &number {type: integer}}}
        default: *error
  /v1/export/{kind}:
    get:
      summary: booter export, for the site in force
      parameters:
        - {name: kind, in: path, required: true, schema: {enum: [relay, ntp, firewall, neutron]}}
        - {name: format, in: query, description: "A relay's vendor, or chrony or ntpd", schema: *text}
        - *rack
        - {name: interface, in: query, description: "The relay's, towards the nodes", schema: *texts}
        - {name: uplink, in: query, description: "The relay's, towards booter", schema: *texts}
      responses:
        "200": *rendered
        default: *error
  /v1/netconfig/purpose/{name}:
    get:
      summary: booter netconfig purpose
      parameters:
        - {name: name, in: path, required: true, description: "A nic tag, a name, a UUID or a MAC", schema: *text}
      responses:
        "200":
          description: Null for a network that is not reserved
          content:
            application/json:
              schema: {type: object, required: [value], properties: {value: {enum: [admin, manta, external, null]}}}
        default: *error
  /v1/netconfig/{question}:
    post:
      summary: booter netconfig ip, mac, nic and auto
      parameters:
        - {name: question, in: path, required: true, schema: {enum: [ip, mac, nic, auto]}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: Exactly one of sysinfo, vm, node and vm_uuid
              additionalProperties: false
              properties:
                purpose: {type: string, default: admin, description: For ip and mac}
                nic: {type: string, description: "For nic: its MAC, name or address"}
                sysinfo: {type: [object, "null"]}
                vm: {type: [object, array, "null"]}
                node: *maybe_text
                vm_uuid: *maybe_text
      responses:
        "200":
          description: An object for auto; null for a NIC on no reserved network
          content:
            application/json:
              schema: {type: object, required: [value], properties: {value: {type: [string, object, "null"]}}}
        default: *error
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The content of api-token in the state directory}
  responses:
    Error:
      description: >-
        400 or 413 a bad request, such as one with a query parameter that its route does not list,
        401 the token, 404 not found, 409 refused, 422 a bad site file,
        502 a failed look-up, 503 the inventory. A refused call changes nothing.
      content:
        application/json:
          schema:
            type: object
            required: [reason, message]
            properties:
              reason: *text
              message: *text
              faults: *texts
              nodes: &listed {type: array, items: {$ref: "#/components/schemas/Node"}}
              spared: *listed
              at_risk:
                type: array
                items: *text
                description: With needs-consent, the MACs in service. `nodes` and `spared` say what would be done
  schemas:
    Node:
      type: object
      required: [mac, hostname, rack, ip, addresses, host, platform, stage, installed, order, reason, message,
        id, state, locked, port, uuid, nics, next_boot, will_be_wiped, waits_for_order]
      properties:
        mac: {type: [string, "null"], description: Null until a machine has booted on the node's port}
        hostname: *maybe_text
        rack: *maybe_text
        ip: *maybe_text
        addresses: *texts
        host: {type: [string, "null"], description: The MAC of the host that it is bound to}
        platform: {type: [string, "null"], description: What it boots next}
        stage: *maybe_text
        installed: {type: [string, "null"], description: The platform whose done URL it last called}
        order:
          type: [object, "null"]
          description: From booter boot or booter install
          properties: {platform: *text, once: {type: boolean}}
        reason: *maybe_text
        message: *maybe_text
        id: {type: [string, "null"], description: "The machine's, which its NICs share"}
        state:
          enum: [new, ordered, installing, install-failed, in-service, null]
          description: Null for a BMC or an allocation, and with CNAPI
        locked: {type: boolean}
        port: {type: [string, "null"], description: The switch and the port where it was last heard}
        uuid: {type: [string, "null"], description: "Its firmware's, as dmidecode spells it"}
        nics: *texts
        next_boot: {type: [string, "null"], description: In words}
        will_be_wiped: {type: boolean}
        waits_for_order: {type: boolean}
        would: {type: string, description: What a command would do that was a dry run or needs consent}
        why: {type: string, description: Why a command has spared it}
    Coverage:
      type: object
      required: [nodes, spared, warnings]
      properties:
        nodes: *listed
        spared: *listed
        covers_unheard:
          type: [boolean, "null"]
          description: Whether a rack's install order also covers new machines that arrive later
        dry_run: {type: boolean}
        released: *texts
        warnings: *texts
    Rack:
      type: object
      required: [rack, free, switches, backplanes, relays, ip_helpers, networks]
      properties:
        rack: *text
        free: {type: integer, description: For IPv6 this can exceed 64 bits}
        switches: *texts
        backplanes: *texts
        relays: *texts
        ip_helpers: *texts
        networks:
          type: array
          items:
            type: object
            required: [name, nic_tag, purpose, subnet, gateways, vlan_id, free, used, free_by_tag]
            properties:
              name: *text
              nic_tag: *text
              purpose: *text
              subnet: *text
              gateways: *texts
              vlan_id: &maybe_number {type: [integer, "null"]}
              free: *number
              used: *number
              free_by_tag: *counts
    Grant:
      type: object
      required: [mac, rack, host, deferred, addresses, details]
      properties:
        mac: *text
        rack: *maybe_text
        host: *maybe_text
        deferred: {type: boolean}
        addresses: *texts
        details:
          type: array
          items:
            type: object
            required: [address, network, nic_tag, subnet, gateway, vlan_id, mtu]
            properties:
              address: *text
              network: *text
              nic_tag: *text
              subnet: *text
              gateway: *maybe_text
              vlan_id: *maybe_number
              mtu: *maybe_number
    Rendered:
      type: object
      required: [text, document]
      properties:
        text: *text
        document: {type: [object, "null"], description: "The same as data, where the text is JSON or YAML"}
        warnings: *texts
    Explanation:
      type: object
      required: [mac, rack, reason, cause, message, warnings, events]
      additionalProperties: {description: See "What explain gives" in docs/commands.md}
      properties:
        mac: *maybe_text
        rack: *maybe_text
        reason: *maybe_text
        cause: *maybe_text
        message: *text
        warnings: *texts
        events: {type: array, items: {type: object}}
