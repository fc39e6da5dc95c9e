import {
  arrayOf,
  errorCode,
  int16,
  KafkaApi,
  type RequestOf,
  type ResponseOf,
  string,
  throttleTimeMs,
} from '../codec/index.ts';
import { KAFKA_ERRORS } from '../errors.ts';

export const ApiVersions = new KafkaApi({
  name: 'ApiVersions',
  key: 18,
  versions: [0, 4],
  flexibleSince: 3,
  request: {
    clientSoftwareName: string.since(3),
    clientSoftwareVersion: string.since(3),
  },
  response: {
    errorCode,
    apiKeys: arrayOf({ apiKey: int16, minVersion: int16, maxVersion: int16 }),
    throttleTimeMs: throttleTimeMs.since(1),
  },
});

type Response = ResponseOf<typeof ApiVersions>;
type Advertised = Pick<KafkaApi, 'key' | 'versions'>;

const SOFTWARE_TEXT = /^[a-z\d]([a-z\d.-]*[a-z\d])?$/i;

/** This is sent in version 0, which every client can read, so that a newer client can ask again in a version that we know. */
export const UNSUPPORTED_API_VERSIONS: Response = {
  errorCode: KAFKA_ERRORS.UNSUPPORTED_VERSION,
  apiKeys: [rangeOf(ApiVersions)],
};

export function listApiVersions(
  request: RequestOf<typeof ApiVersions>,
  version: number,
  apis: readonly Advertised[],
): Response {
  const software = [request.clientSoftwareName, request.clientSoftwareVersion];
  if (version >= 3 && !software.every((text) => SOFTWARE_TEXT.test(text)))
    return { errorCode: KAFKA_ERRORS.INVALID_REQUEST, apiKeys: [] };
  return { apiKeys: apis.map(rangeOf).sort((a, b) => a.apiKey - b.apiKey) };
}

function rangeOf({ key, versions: [minVersion, maxVersion] }: Advertised): Response['apiKeys'][number] {
  return { apiKey: key, minVersion, maxVersion };
}
