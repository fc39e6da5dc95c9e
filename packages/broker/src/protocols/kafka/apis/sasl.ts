import { arrayOf, bytes, errorCode, errorMessage, int64, KafkaApi, string } from '../codec/index.ts';

/** After version 0, the mechanism's tokens travel as bare frames. After version 1, they travel in SaslAuthenticate. */
export const SaslHandshake = new KafkaApi({
  name: 'SaslHandshake',
  key: 17,
  versions: [0, 1],
  request: { mechanism: string },
  response: { errorCode, mechanisms: arrayOf(string) },
});

export const SaslAuthenticate = new KafkaApi({
  name: 'SaslAuthenticate',
  key: 36,
  versions: [0, 2],
  flexibleSince: 2,
  request: { authBytes: bytes },
  response: {
    errorCode,
    errorMessage,
    authBytes: bytes.default(Buffer.alloc(0)),
    // Zero means that the client need never log in again.
    sessionLifetimeMs: int64.since(1).default(0),
  },
});
