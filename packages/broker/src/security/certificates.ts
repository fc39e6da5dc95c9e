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
import { readNamedFile } from './named-file.ts';

interface Material {
  certificate: X509Certificate;
  options: SecureContextOptions;
  serving: SecureContext;
  dialing: SecureContext;
}

/** Node's own order puts AES-256 first, which costs a quarter more for each byte. */
const CIPHERS =
  'TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:ECDHE+AESGCM:ECDHE+CHACHA20';

/** The [tls] section. `change` follows a reload that brought other files. Open connections keep what they have. */
export class Certificates extends EventEmitter<{ change: [] }> {
  /** For connections to other brokers. It follows reloads. */
  readonly dialOptions: ConnectionOptions;
  /** Those that others are told. A reload may not bring a certificate that drops one. */
  hosts: readonly string[] = [];
  #material: Material;

  static async load(config: BrokerConfig): Promise<Certificates | undefined> {
    return config.tls && new Certificates(await readMaterial(config.tls, config.placeOf));
  }

  private constructor(material: Material) {
    super();
    this.#material = material;
    this.dialOptions = { secureContext: material.dialing };
  }

  /** For `https.createServer` and `setSecureContext`. */
  get serverOptions(): SecureContextOptions {
    return this.#material.options;
  }

  get context(): SecureContext {
    return this.#material.serving;
  }

  get expiresAt(): Date {
    return new Date(this.#material.certificate.validTo);
  }

  /** Whether a client that is told `host` will accept the certificate. */
  names(host: string, { certificate } = this.#material): boolean {
    return (isIP(host) ? certificate.checkIP(host) : certificate.checkHost(host)) !== undefined;
  }

  async prepare(tls: TlsSettings, placeOf: BrokerConfig['placeOf']): Promise<PreparedReload> {
    const material = await readMaterial(tls, placeOf);
    const dropped = this.hosts.find((host) => this.names(host) && !this.names(host, material));
    if (dropped !== undefined)
      throw configError(
        placeOf('tls', 'certFile'),
        `the new certificate does not name ${quote(dropped)}, which clients dial. Is it another broker's?`,
      );
    const [old, fresh] = [this.#material.options, material.options];
    const changes = [
      ...(old.cert === fresh.cert
        ? []
        : [`tls: a certificate that is valid until ${material.certificate.validTo}`]),
      ...(old.ca === fresh.ca ? [] : ['tls: other authorities']),
    ];
    const apply = (): void => {
      if (changes.length === 0) return;
      this.#material = material;
      this.dialOptions.secureContext = material.dialing;
      this.emit('change');
    };
    return { changes, apply };
  }
}

export function certificateReload(certificates: Certificates | undefined): Reloadable {
  return {
    covers: ['[tls]'],
    prepare({ tls, placeOf }) {
      if (certificates && tls) return certificates.prepare(tls, placeOf);
      if (certificates || tls) throw configError(placeOf('tls'), 'turning TLS on or off takes a restart.');
      return { changes: [], apply: () => {} };
    },
  };
}

async function readMaterial(tls: TlsSettings, placeOf: BrokerConfig['placeOf']): Promise<Material> {
  const read = async <T>(
    key: keyof TlsSettings,
    what: string,
    parse: (pem: string) => T,
  ): Promise<[string, T]> => {
    const file = tls[key];
    if (file === undefined) throw configError(placeOf('tls'), '[tls] needs both certFile and keyFile.');
    const pem = await readNamedFile(key, file, placeOf('tls', key));
    try {
      return [pem, parse(pem)];
    } catch (error) {
      const why = key === 'caFile' ? `: ${messageOf(error)}` : '';
      throw configError(
        placeOf('tls', key),
        `${key} ${quote(file)} does not hold ${what} in PEM form${why}.`,
      );
    }
  };
  const asCertificate = (pem: string): X509Certificate => new X509Certificate(pem);
  const [cert, certificate] = await read('certFile', 'a certificate', asCertificate);
  const [key, privateKey] = await read('keyFile', 'a private key, without a passphrase,', createPrivateKey);
  const [, authorities] = tls.caFile ? await read('caFile', 'certificates', authoritiesIn) : [];
  const ca = authorities?.join('\n');

  const place = placeOf('tls', 'certFile');
  if (!certificate.checkPrivateKey(privateKey))
    throw configError(place, 'keyFile is not the key of certFile.');
  if (Date.parse(certificate.validTo) < Date.now())
    throw configError(place, `the certificate expired on ${certificate.validTo}.`);
  if (Date.parse(certificate.validFrom) > Date.now())
    throw configError(place, `the certificate is not valid before ${certificate.validFrom}.`);
  const options = { cert, key, ca, ciphers: CIPHERS, honorCipherOrder: true };
  try {
    return {
      certificate,
      options,
      serving: createSecureContext(options),
      dialing: createSecureContext({ ca }),
    };
  } catch (error) {
    throw configError(place, `the certificate cannot be used: ${messageOf(error)}.`);
  }
}
