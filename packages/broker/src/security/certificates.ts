import { createPrivateKey, X509Certificate } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { isIP } from 'node:net';
import {
  type ConnectionOptions,
  createSecureContext,
  type SecureContext,
  type SecureContextOptions,
} from 'node:tls';
import { authoritiesIn } from '@metaq/common/client';
import { messageOf, quote } from '@metaq/common/protocol';
import type { BrokerConfig, TlsSettings } from '../config/index.ts';
import type { PreparedReload, Reloadable } from '../config/reload.ts';
import { configError } from '../config/sections.ts';
import { readTextFile } from '../config/text-file.ts';

interface TlsFiles {
  certificate: X509Certificate;
  options: SecureContextOptions;
  serving: SecureContext;
  dialing: SecureContext;
}

/** Node's own order puts AES-256 first, which costs a quarter more for each byte. */
const CIPHERS =
  'TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:ECDHE+AESGCM:ECDHE+CHACHA20';

/**
 * Holds the certificate, key and authorities that the [tls] section names. It emits `change` when a reload has brought
 * other files. Open connections keep the old ones.
 */
export class Certificates extends EventEmitter<{ change: [] }> {
  /** Connections to other brokers use these options, which each reload updates. */
  readonly dialOptions: ConnectionOptions;
  /** These are the advertised host names. A reload may not bring a certificate that drops one of them. */
  hosts: readonly string[] = [];
  #files: TlsFiles;

  static async load(config: BrokerConfig): Promise<Certificates | undefined> {
    return config.tls && new Certificates(await readTlsFiles(config.tls, config.locationOf));
  }

  private constructor(files: TlsFiles) {
    super();
    this.#files = files;
    this.dialOptions = { secureContext: files.dialing };
  }

  /** The HTTP side passes these to `https.createServer` and `setSecureContext`. */
  get serverOptions(): SecureContextOptions {
    return this.#files.options;
  }

  get context(): SecureContext {
    return this.#files.serving;
  }

  get expiresAt(): Date {
    return new Date(this.#files.certificate.validTo);
  }

  /** Returns whether a client that is told `host` will accept the certificate. */
  names(host: string, { certificate } = this.#files): boolean {
    return (isIP(host) ? certificate.checkIP(host) : certificate.checkHost(host)) !== undefined;
  }

  async prepare(tls: TlsSettings, locationOf: BrokerConfig['locationOf']): Promise<PreparedReload> {
    const files = await readTlsFiles(tls, locationOf);
    const dropped = this.hosts.find((host) => this.names(host) && !this.names(host, files));
    if (dropped !== undefined)
      throw configError(
        locationOf('tls', 'certFile'),
        `the new certificate does not name ${quote(dropped)}, which clients dial. Is it another broker's?`,
      );
    const [old, fresh] = [this.#files.options, files.options];
    const changes = [
      ...(old.cert === fresh.cert
        ? []
        : [`tls: a certificate that is valid until ${files.certificate.validTo}`]),
      ...(old.ca === fresh.ca ? [] : ['tls: other authorities']),
    ];
    const apply = (): void => {
      if (changes.length === 0) return;
      this.#files = files;
      this.dialOptions.secureContext = files.dialing;
      this.emit('change');
    };
    return { changes, apply };
  }
}

export function certificateReload(certificates: Certificates | undefined): Reloadable {
  return {
    covers: ['[tls]'],
    prepare({ tls, locationOf }) {
      if (certificates && tls) return certificates.prepare(tls, locationOf);
      if (certificates || tls) throw configError(locationOf('tls'), 'turning TLS on or off takes a restart.');
      return { changes: [], apply: () => {} };
    },
  };
}

async function readTlsFiles(tls: TlsSettings, locationOf: BrokerConfig['locationOf']): Promise<TlsFiles> {
  const read = async <T>(
    key: keyof TlsSettings,
    what: string,
    parse: (pem: string) => T,
  ): Promise<[string, T]> => {
    const file = tls[key];
    if (file === undefined) throw configError(locationOf('tls'), '[tls] needs both certFile and keyFile.');
    const pem = await readTextFile(file, locationOf('tls', key), `${key} ${quote(file)}`);
    try {
      return [pem, parse(pem)];
    } catch (error) {
      const why = key === 'caFile' ? `: ${messageOf(error)}` : '';
      throw configError(
        locationOf('tls', key),
        `${key} ${quote(file)} does not hold ${what} in PEM form${why}.`,
      );
    }
  };
  const asCertificate = (pem: string): X509Certificate => new X509Certificate(pem);
  const [cert, certificate] = await read('certFile', 'a certificate', asCertificate);
  const [key, privateKey] = await read('keyFile', 'a private key, without a passphrase,', createPrivateKey);
  const [, authorities] = tls.caFile ? await read('caFile', 'certificates', authoritiesIn) : [];
  const ca = authorities?.join('\n');

  const location = locationOf('tls', 'certFile');
  if (!certificate.checkPrivateKey(privateKey))
    throw configError(location, 'keyFile is not the key of certFile.');
  if (Date.parse(certificate.validTo) < Date.now())
    throw configError(location, `the certificate expired on ${certificate.validTo}.`);
  if (Date.parse(certificate.validFrom) > Date.now())
    throw configError(location, `the certificate is not valid before ${certificate.validFrom}.`);
  const options = { cert, key, ca, ciphers: CIPHERS, honorCipherOrder: true };
  try {
    return {
      certificate,
      options,
      serving: createSecureContext(options),
      dialing: createSecureContext({ ca }),
    };
  } catch (error) {
    throw configError(location, `the certificate cannot be used: ${messageOf(error)}.`);
  }
}
