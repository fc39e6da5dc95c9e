/** Reads a client's login and TLS options. No error in this file repeats a value, since it may be a secret. */

import { readFileSync } from 'node:fs';
import { type ConnectionOptions, createSecureContext } from 'node:tls';
import {
  type Credentials,
  hasCode,
  isPlainObject,
  MAX_NAME_BYTES,
  MAX_PASSWORD_BYTES,
  MetaqError,
  messageOf,
  quote,
} from '../protocol/index.ts';
import { authoritiesIn } from './authorities.ts';
import { isEmpty } from './conversions.ts';

/** Brokers, and the clients that run inside them, log in under this name. No section of server.ini may use it. */
export const BROKER_USER = 'metaq-broker';

export interface AccessOptions {
  /** The default login comes from `METAQ_USER` and `METAQ_PASSWORD`. */
  auth?: Credentials | undefined;
  /** By default TLS is on if `METAQ_TLS_CA` names a file of CA certificates. Certificates and host names are verified. */
  tls?: boolean | ConnectionOptions | undefined;
}

export interface BrokerAccess {
  auth?: Credentials;
  /** Each new connection reads this field again. */
  tls?: ConnectionOptions | false;
}

export function readAccess(owner: string, { auth, tls }: AccessOptions = {}): BrokerAccess {
  return { auth: readAuth(owner, auth), tls: readTls(owner, tls) };
}

/** Reads the variables `<prefix>_USER`, `_PASSWORD` and `_TLS_CA`, which configure a client of a second cluster. */
export function accessFromEnvironment(prefix: string): AccessOptions {
  const [user = '', password = '', caFile] = ['USER', 'PASSWORD', 'TLS_CA'].map(
    (name) => process.env[`${prefix}_${name}`],
  );
  return {
    ...((user || password) && { auth: { user, password } }),
    ...(caFile !== undefined && {
      tls: caFile !== '' && { ca: readAuthorities(caFile, `${prefix}_TLS_CA`) },
    }),
  };
}

/** Tells whether the login or the TLS handshake failed, which a retry does not cure. */
export function isAccessFailure(error: unknown): boolean {
  return hasCode(error, 'UNAUTHENTICATED', 'TLS_FAILED');
}

function readAuth(owner: string, given: Credentials | undefined): Credentials | undefined {
  // A user and a password that are both empty mean no login. They never fall back to the environment's user.
  if (isPlainObject(given) && Object.values(given).every(isEmpty)) return undefined;
  const { METAQ_USER, METAQ_PASSWORD } = process.env;
  if (given === undefined && !METAQ_USER && !METAQ_PASSWORD) return undefined;
  const { user, password } =
    given === undefined ? { user: METAQ_USER, password: METAQ_PASSWORD } : { ...given };
  if (isText(user, MAX_NAME_BYTES) && isText(password, MAX_PASSWORD_BYTES)) return { user, password };
  const source = given === undefined ? 'METAQ_USER and METAQ_PASSWORD' : `The option auth of ${owner}`;
  throw new MetaqError(
    'INVALID_OPTION',
    `${source} must hold a user of 1 to ${MAX_NAME_BYTES} bytes and a password of 1 to ${MAX_PASSWORD_BYTES}.`,
  );
}

function isText(value: unknown, maxBytes: number): value is string {
  return typeof value === 'string' && value !== '' && Buffer.byteLength(value) <= maxBytes;
}

/** Builds the secure context once, because each connection would otherwise parse the CA certificates again. */
function readTls(owner: string, given: AccessOptions['tls']): ConnectionOptions | false {
  const caFile = process.env.METAQ_TLS_CA;
  if (given === false || (given === undefined && !caFile)) return false;
  const options = given === undefined || given === true ? {} : given;
  if (!isPlainObject(options as unknown))
    throw new MetaqError('INVALID_OPTION', `The option tls of ${owner} must be true, false or an object.`);
  if (options.secureContext) return options;
  const fromFile = (): string[] | undefined => (caFile ? readAuthorities(caFile) : undefined);
  const ca =
    options.ca == null ? fromFile() : parseAuthorities([options.ca].flat().join('\n'), `tls.ca of ${owner}`);
  try {
    return { ...options, secureContext: createSecureContext({ ...options, ca }) };
  } catch (error) {
    const why = (error as NodeJS.ErrnoException).code ?? messageOf(error);
    throw new MetaqError('INVALID_OPTION', `The option tls of ${owner} cannot be used (${why}).`);
  }
}

function readAuthorities(file: string, variable = 'METAQ_TLS_CA'): string[] {
  let pem: string;
  try {
    pem = readFileSync(file, 'utf8');
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new MetaqError(
      'INVALID_OPTION',
      `${variable} names ${quote(file.slice(0, 200))}, which cannot be read (${code}).`,
    );
  }
  return parseAuthorities(pem, `The file that ${variable} names`);
}

function parseAuthorities(pem: string, source: string): string[] {
  try {
    return authoritiesIn(pem);
  } catch (error) {
    throw new MetaqError(
      'INVALID_OPTION',
      `${source} must hold certificates in PEM form, and ${messageOf(error)}.`,
    );
  }
}
