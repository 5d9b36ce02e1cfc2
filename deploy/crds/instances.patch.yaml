- {op: add, path: /spec/names/shortNames, value: [vmi, vmis]}
- {op: add, path: /spec/names/categories, value: [all]}
- {op: add, path: /spec/versions/0/subresources, value: {status: {}}}
- op: add
  path: /spec/versions/0/additionalPrinterColumns
  value:
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: IP, type: string, jsonPath: ".status.interfaces[0].ipAddress"}
    - {name: NodeName, type: string, jsonPath: .status.nodeName}
    - {name: Ready, type: string, jsonPath: ".status.conditions[?(@.type=='Ready')].status"}
    - {name: Live-Migratable, type: string, priority: 1, jsonPath: ".status.conditions[?(@.type=='LiveMigratable')].status"}
    - {name: Paused, type: string, priority: 1, jsonPath: ".status.conditions[?(@.type=='Paused')].status"}
# These are unsigned, and the API server refuses the upper half of their values as int32.
- {op: replace, path: /spec/versions/0/schema/openAPIV3Schema/properties/status/properties/VSOCKCID/format, value: int64}
- {op: replace, path: /spec/versions/0/schema/openAPIV3Schema/properties/status/properties/kernelBootStatus/properties/initrdInfo/properties/checksum/format, value: int64}
- {op: replace, path: /spec/versions/0/schema/openAPIV3Schema/properties/status/properties/kernelBootStatus/properties/kernelInfo/properties/checksum/format, value: int64}
- {op: replace, path: /spec/versions/0/schema/openAPIV3Schema/properties/status/properties/volumeStatus/items/properties/containerDiskVolume/properties/checksum/format, value: int64}
