# Fill in a copy, and keep it out of version control. No node starts with these left empty.
apiVersion: v1
kind: Secret
metadata:
  name: fairtail-config
stringData:
  fairtail.toml: |
    # Such as s3://bucket/prefix.
    object-store = ""
    # 16 random characters or more.
    cluster-secret = ""

    [[users]]
    name = "ops"
    secret = ""
    allow = ["admin"]
---
# The store's variables. Remove the keys if the pods have an identity of their own.
apiVersion: v1
kind: Secret
metadata:
  name: fairtail-store
stringData:
  AWS_REGION: ""
  AWS_ACCESS_KEY_ID: ""
  AWS_SECRET_ACCESS_KEY: ""
