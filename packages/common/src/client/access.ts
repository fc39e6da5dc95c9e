/** The options by which a client trusts brokers and is let in. No refusal here repeats a value. */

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

/** Brokers log in to each other under this name, and so do their own clients. No section of server.ini may name it. */
export const BROKER_USER = 'metaq-broker';

export interface AccessOptions {
  /** By default `METAQ_USER` and `METAQ_PASSWORD`. */
  auth?: Credentials | undefined;
  /** By default it is on if `METAQ_TLS_CA` names a file of authorities. Certificates and host names are verified. */
  tls?: boolean | ConnectionOptions | undefined;
}

export interface BrokerAccess {
  auth?: Credentials;
  /** Read anew for each connection. */
  tls?: ConnectionOptions | false;
}

export function readAccess(owner: string, { auth, tls }: AccessOptions = {}): BrokerAccess {
  return { auth: readAuth(owner, auth), tls: readTls(owner, tls) };
}

/** What the variables `<prefix>_USER`, `_PASSWORD` and `_TLS_CA` set, for a client of a second cluster. */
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

/** Whether a broker and this client will not have each other, which waiting does not cure. */
export function isAccessFailure(error: unknown): boolean {
  return hasCode(error, 'UNAUTHENTICATED', 'TLS_FAILED');
}

function readAuth(owner: string, given: Credentials | undefined): Credentials | undefined {
  // Two variables that are not set give this. It means no login, and never the environment's user.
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

/** The context is made once: a connection would parse the authorities again each time. */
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
