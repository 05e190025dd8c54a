version: v2
lint:
  use: [STANDARD, COMMENTS]
  # As in Google's AIPs, methods return the resource itself.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_RESPONSE_STANDARD_NAME]
breaking:
  use: [FILE]
