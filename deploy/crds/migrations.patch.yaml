- {op: add, path: /spec/names/shortNames, value: [vmim, vmims]}
- {op: add, path: /spec/names/categories, value: [all]}
- {op: add, path: /spec/versions/0/subresources, value: {status: {}}}
- op: add
  path: /spec/versions/0/additionalPrinterColumns
  value:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: VMI, type: string, jsonPath: .spec.vmiName}
    - {name: From, type: string, jsonPath: .status.migrationState.sourceNode}
    - {name: To, type: string, jsonPath: .status.migrationState.targetNode}
    - {name: Blocked, type: string, priority: 1, jsonPath: ".status.conditions[?(@.type=='Blocked')].message"}
- op: add
  path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/x-kubernetes-validations
  value:
    - {rule: self == oldSelf, message: a migration cannot be changed}
